import os
from pathlib import Path

SECRET_KEY = "only for this example"
BANK_KEY = "what the shop and its bank sign their messages with"

# To a browser these are two sites, so one server can play both parts.
SHOP_HOST, BANK_HOST = ALLOWED_HOSTS = ["127.0.0.1", "localhost"]

ROOT_URLCONF = "django_shop.urls"
SESSION_ENGINE = "waitroom_mw.django.sessions"
WAITROOM_STORE = os.environ.get("WAITROOM_STORE") or "memory"
NAMESPACE = os.environ.get("EXAMPLE_NAMESPACE", "django_shop")
WAITROOM_SESSIONS = {"namespace": NAMESPACE}
MIDDLEWARE = [
    "django.middleware.gzip.GZipMiddleware",
    "django_shop.csp.nonce_policy",
    "waitroom_mw.django.SessionMiddleware",  # in place of Django's own
    "django.middleware.csrf.CsrfViewMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [Path(__file__).parent / "templates"],
        "OPTIONS": {"context_processors": ["django.template.context_processors.request"]},
    }
]
