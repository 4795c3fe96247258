// A shop that is not Python. It knows the waiting room only by two headers. Run it as: node shop.js [PORT]
const { randomUUID } = require("node:crypto");
const http = require("node:http");

const orders = new Map(); // a number for each visit, so that a visit buys once. Put your database in its place.

const button = (action, label) => `<form method="post" action="${action}"><button>${label}</button></form>`;

function redirect(response, url) {
  response.statusCode = 303;
  response.setHeader("Location", url);
  return `<a href="${url}">Continue</a>`;
}

const routes = {
  "GET /": () => `<h1>The Node shop</h1><p><a href="/checkout">Check out</a>, here and in a private window.`,

  "GET /checkout": () =>
    `<h1>Checkout</h1>${button("/checkout/pay", "Pay")}${button("/checkout/later", "Give me five minutes")}`,

  "POST /checkout/later": ({ response }) => {
    response.setHeader("Waitroom-Action", "hold=300");
    return redirect(response, "/kept");
  },

  "GET /kept": () =>
    `<h1>Your slot is kept</h1><p>You may close this page. <a href="/checkout">Back to the checkout</a>`,

  "POST /checkout/pay": ({ response, visit = randomUUID() }) => {
    if (!orders.has(visit)) orders.set(visit, orders.size + 1);
    response.setHeader("Waitroom-Action", "complete");
    return redirect(response, `/receipt?visit=${encodeURIComponent(visit)}`);
  },

  // It has an address of its own outside the room, so a reload neither pays again nor waits.
  "GET /receipt": ({ query }) => {
    const number = orders.get(query.get("visit"));
    return number && `<h1>Thank you</h1><p>Order ${number} is placed. <a href="/">Home</a>`;
  },
};

function serve(request, response) {
  const [path, query] = request.url.split("?");
  const visit = request.headers["waitroom-visit"];
  const body = routes[`${request.method} ${path}`]?.({ response, visit, query: new URLSearchParams(query) });
  if (!body) response.statusCode = 404;
  response.setHeader("Content-Type", "text/html; charset=utf-8");
  response.end(`<!doctype html>
<html lang="en">
<head><meta name="viewport" content="width=device-width, initial-scale=1"><title>The Node shop</title></head>
<body>${body ?? "<h1>Not found</h1>"}<p><small>Visit: ${visit ?? "none"}</small></body>
</html>`);
}

http.createServer(serve).listen(process.argv[2] ?? 3000, "127.0.0.1");
