import json
import time
from collections.abc import Callable
from urllib.request import urlopen

from django.core.cache import cache
from django.db import transaction
from django.db.models import F
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404
from django.urls import path
from django.views.decorators.http import require_POST

from shop.defects import has_defect
from shop.models import Order, Product
from shop.tasks import send_receipt

type View = Callable[[HttpRequest], HttpResponse]

SHIPPING_CENTS = 300


def refusals(view: View) -> View:
    """Stands for a rate limit, a login or a router that is set up wrongly."""

    def refuse_or_answer(request: HttpRequest) -> HttpResponse:
        status = next((one for one in (401, 404, 429) if has_defect(f"status_{one}")), None)
        return HttpResponse(status=status) if status else view(request)

    return refuse_or_answer


def catalog(_: HttpRequest) -> HttpResponse:
    products = Product.objects.order_by("id")
    if not has_defect("n_plus_one"):
        products = products.select_related("maker")
    return JsonResponse({"products": [f"{one.name}, {one.maker.name}" for one in products[:50]]})


def product_page(_: HttpRequest, product_id: int) -> HttpResponse:
    product = get_object_or_404(Product, pk=product_id)
    sold = cache.get_or_set(f"sold:{product_id}", product.order_set.count, timeout=2)
    if has_defect("exception"):
        raise ValueError("the discount has no end date")
    return JsonResponse({"name": product.name, "stock": product.stock, "sold": sold})


def quote(_: HttpRequest, product_id: int) -> HttpResponse:
    product = get_object_or_404(Product, pk=product_id)
    if has_defect("holds_workers"):
        time.sleep(4)
    if has_defect("memory"):
        return HttpResponse(b"x" * 2**30)
    with urlopen(f"http://prices:8000/prices/{product_id}", timeout=5) as response:
        price = json.load(response)
    return JsonResponse({"name": product.name, "cents": price["cents"] + SHIPPING_CENTS})


@require_POST
def buy(_: HttpRequest, product_id: int) -> HttpResponse:
    with transaction.atomic():
        Product.objects.filter(pk=product_id).update(stock=F("stock") - 1)
        order = Order.objects.create(product_id=product_id)
    cache.delete(f"sold:{product_id}")
    send_receipt.delay(order.pk)
    return JsonResponse({"order": order.pk}, status=201)


urlpatterns = [
    path("", catalog),
    path("products/<int:product_id>", product_page),
    path("products/<int:product_id>/quote", quote),
    path("products/<int:product_id>/orders", buy),
]
