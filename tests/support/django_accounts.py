"""One place for each account under Django's own login. A program, since Django's settings are global."""

import sys

import django
from django.conf import settings
from django.contrib import auth
from django.contrib.sessions.backends.db import SessionStore
from django.core.asgi import get_asgi_application
from django.core.management import call_command
from django.http import HttpResponse
from django.urls import path
from starlette.testclient import TestClient

from tests.support.shop import SECRET, Visitor
from waitroom_mw import WaitingRoomMiddleware
from waitroom_mw.sale import OnePerAccount


async def account_of(connection):
    return await SessionStore(connection.cookies.get(settings.SESSION_COOKIE_NAME)).aget(auth.SESSION_KEY)


def log_in(request, name):
    auth.login(request, auth.get_user_model().objects.get_or_create(username=name)[0])
    return HttpResponse()


store, namespace, folder = sys.argv[1:]
settings.configure(
    SECRET_KEY=SECRET,
    ALLOWED_HOSTS=["testserver"],
    ROOT_URLCONF=__name__,
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": f"{folder}/db"}},
    INSTALLED_APPS=[f"django.contrib.{app}" for app in ("auth", "contenttypes", "sessions")],
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
    ],
)
django.setup()
call_command("migrate", verbosity=0)
urlpatterns = [path("login/<name>", log_in)]
app = WaitingRoomMiddleware(
    get_asgi_application(),
    paths=["/checkout"],
    capacity=1,
    store=store,
    namespace=namespace,
    secret=SECRET,
    features=[OnePerAccount(account_of, login_url="/login")],
)

with TestClient(app) as client:
    laptop, phone, other = (Visitor(client) for _ in range(3))
    answers = [laptop.join()]
    for visitor, name in ((laptop, "a"), (phone, "a"), (other, "b")):
        visitor.get(f"/login/{name}")
    answers += [laptop.join(), phone.join(), laptop.poll(), other.join()]
    print(*(answer["status"] for answer in answers))
