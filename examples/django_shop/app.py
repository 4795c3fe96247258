"""A Django shop whose customers pay at a bank on another site. This file is the project's asgi.py."""

import os

from django.conf import settings
from django.core.asgi import get_asgi_application
from django_shop.rooms import checkout

from waitroom_mw import WaitingRoomMiddleware

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "django_shop.settings")

app = WaitingRoomMiddleware(get_asgi_application(), rooms=[checkout], namespace=settings.NAMESPACE)
