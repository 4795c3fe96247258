"""One Django app on each session engine. OPTIONS names the kind, and the URL of its store."""

import json
import os
from urllib.parse import urlsplit

import django
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.urls import path

THEIRS = "django.contrib.sessions.middleware.SessionMiddleware"


def log_in(request):
    request.session.update({"user": "ann", "roles": ["customer"], "cart": {"lantern": 1}, "seen": 0})
    return HttpResponse()


def read(request):
    return HttpResponse(request.session["user"])


def write(request):
    request.session["seen"] += 1
    return HttpResponse()


async def read_async(request):
    user = await request.session.aget("user")
    return HttpResponse(user, status=200 if user else 403)


async def write_async(request):
    await request.session.aset("seen", await request.session.aget("seen") + 1)
    return HttpResponse()


def bare(request):
    return HttpResponse("ann")


async def bare_async(request):
    return HttpResponse("ann")


urlpatterns = [
    path(view.__name__, view) for view in (log_in, read, write, bare, read_async, write_async, bare_async)
]


def configure(is_async):
    options = json.loads(os.environ["OPTIONS"])
    kind, url = options["kind"], options["url"]
    # Django's docs advise a pool under ASGI, where a connection cannot outlast its request's thread.
    reuse = {"OPTIONS": {"pool": {"min_size": 8}}} if is_async else {"CONN_MAX_AGE": None}
    postgres = {"NAME": "postgres", "USER": "bench", "HOST": "127.0.0.1", "PORT": urlsplit(url).port, **reuse}
    engines = {
        "bare": {},
        "db": {
            "MIDDLEWARE": [THEIRS],
            "INSTALLED_APPS": ["django.contrib.sessions"],
            "DATABASES": {"default": {"ENGINE": "django.db.backends.postgresql", **postgres}},
        },
        "cache": {
            "MIDDLEWARE": [THEIRS],
            "SESSION_ENGINE": "django.contrib.sessions.backends.cache",
            "CACHES": {
                "default": {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": url}
            },
        },
        "ours": {
            "MIDDLEWARE": ["waitroom_mw.django.SessionMiddleware"],
            "SESSION_ENGINE": "waitroom_mw.django.sessions",
            "WAITROOM_STORE": url,
        },
    }
    settings.configure(SECRET_KEY="a benchmark", ALLOWED_HOSTS=["*"], ROOT_URLCONF=__name__, **engines[kind])
    django.setup()
    if kind == "db" and not is_async:
        call_command("migrate", verbosity=0)


def wsgi():
    configure(is_async=False)
    return get_wsgi_application()


def asgi():
    configure(is_async=True)
    return get_asgi_application()
