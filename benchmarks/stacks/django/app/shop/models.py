from django.db import models


class Maker(models.Model):
    name = models.TextField()


class Product(models.Model):
    name = models.TextField()
    maker = models.ForeignKey(Maker, models.CASCADE)
    stock = models.IntegerField(default=1_000_000)


class Order(models.Model):
    product = models.ForeignKey(Product, models.CASCADE, db_index=False)
    has_receipt = models.BooleanField(default=False)

    class Meta:
        indexes = (models.Index(fields=["product"], name="orders_by_product"),)
