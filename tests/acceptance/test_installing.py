import subprocess
import sys
import zipfile

from tests.support.processes import ROOT

PROGRAM = """
import sys
sys.path.insert(0, "site")
from starlette.responses import HTMLResponse
from starlette.testclient import TestClient
import waitroom_mw

assert "/site/" in waitroom_mw.__file__
app = waitroom_mw.WaitingRoomMiddleware(
    HTMLResponse("<html>"), paths=["/"], capacity=1, store=sys.argv[1], secret="s", namespace=sys.argv[2]
)
assert "waitroom.js" in TestClient(app).get("/").text
waiter = TestClient(app)
assert waiter.get("/_waitroom/default/wait.css").status_code == 200
print(waiter.get("/", headers={"accept": "text/html"}).text)
"""


def test_the_wheel_queues_a_visitor_outside_the_checkout(tmp_path, where):
    def python(*arguments):
        done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    python("-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "--no-index", ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert "waitroom_mw/py.typed" in archive.namelist()
    python("-m", "pip", "install", "--no-deps", "--no-index", "--target", "site", wheel)
    assert "You are in line" in python("-I", "-c", PROGRAM, where["store"] or "", where["namespace"])
