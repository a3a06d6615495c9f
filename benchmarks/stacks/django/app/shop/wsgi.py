from importlib import import_module

from django.core.wsgi import get_wsgi_application

application = get_wsgi_application()
import_module("shop.views")  # Before gunicorn forks, so that no request pays for it.
