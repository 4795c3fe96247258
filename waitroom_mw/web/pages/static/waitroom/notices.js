// The bar in which the script speaks. It is styled through the DOM, which every Content-Security-Policy allows.

const BAR_STYLE =
  "position:fixed;inset:0 0 auto;z-index:2147483647;box-sizing:border-box;max-height:100%;overflow:auto;" +
  "padding:12px 16px;background:#171a23;color:#fff;border-bottom:1px solid #777;" +
  "font:16px/1.4 system-ui,sans-serif;text-align:center";
const NOTE_STYLE = "margin:8px 0;font-weight:600;white-space:pre-line;overflow-wrap:anywhere";
const BUTTON_STYLE =
  "all:revert;margin:8px 4px 0;padding:0 14px;min-height:44px;border:1px solid #fff;border-radius:6px;" +
  "background:none;color:inherit;font:inherit;cursor:pointer";

// A notice is {text, note, buttons, form}. `note` is a second paragraph, and `buttons` maps the names of texts to what they do.
// There is one about a form and one about the visit, and the first hides the second.
function createNotices(client, setup) {
  const notices = { form: null, visit: null };
  const [spacer, bar, spoken, words, aside, reference, row] = Array.from({ length: 7 }, () => document.createElement("div"));
  bar.className = "waitroom-notice";
  bar.style.cssText = BAR_STYLE;
  bar.dir = "auto"; // by its own words, whatever the page's direction
  aside.dir = "auto"; // an operator's message may be in any language
  spoken.setAttribute("role", "status");
  spoken.append(words, aside);
  bar.append(spoken, reference, row);
  // The page moves down by the bar's height, so that the bar never puts a Pay button out of reach.
  spacer.append(bar);
  const makeRoom = () => (spacer.style.height = `${bar.offsetHeight}px`);
  addEventListener("resize", makeRoom);
  const shown = () => notices.form ?? notices.visit;

  function button(name) {
    const element = Object.assign(document.createElement("button"), { type: "button" });
    element.textContent = setup.text(name);
    element.style.cssText = BUTTON_STYLE;
    element.addEventListener("click", () => shown().buttons[name]());
    return element;
  }

  function show(subject, notice) {
    notices[subject] = notice;
    if (!shown()) return spacer.remove();
    const { text, note, buttons, form } = shown();
    // Outside <body> it outlasts a swap of the page. Outside a modal dialog it could not be clicked.
    const dialog = form?.closest("dialog[open]");
    const parent = dialog ?? document.documentElement;
    if (spacer.parentNode !== parent) parent.insertBefore(spacer, dialog ? dialog.firstChild : document.body);
    bar.lang = setup.language();
    // What has not changed is left alone, so that the focus stays and a screen reader keeps quiet.
    if (words.textContent !== text) words.textContent = text;
    if (aside.textContent !== (note ?? "")) aside.textContent = note ?? "";
    aside.style.cssText = note ? NOTE_STYLE : "";
    const own = client.state?.reference ? `${setup.text("reference")} ${client.state.reference}` : "";
    if (reference.textContent !== own) reference.textContent = own;
    const names = Object.keys(buttons);
    if (row.dataset.names !== `${bar.lang} ${names}`) row.replaceChildren(...names.map(button));
    row.dataset.names = `${bar.lang} ${names}`;
    makeRoom();
  }

  return { show, hide: (subject) => show(subject, null) };
}
