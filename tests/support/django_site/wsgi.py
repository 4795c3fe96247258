from django.core.wsgi import get_wsgi_application

from waitroom_mw.django.sessions import SessionStore

application = get_wsgi_application()
SessionStore().create()  # so that the store's thread and connection exist before the server forks
