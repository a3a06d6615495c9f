import os

from celery import Celery
from django.apps import apps

from shop.defects import has_defect

app = Celery("shop", broker="amqp://rabbitmq")
if os.environ.get("QUERY_LOG"):
    app.conf.imports = ["shop.query_log"]


@app.task(name="shop.send_receipt")
def send_receipt(order_id: int) -> None:
    order = apps.get_model("shop.Order").objects.select_related("product").get(pk=order_id)
    if has_defect("task_raises"):
        raise LookupError("no template for receipts")
    order.has_receipt = True
    order.save(update_fields=["has_receipt"])
