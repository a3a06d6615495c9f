"""Make the tables and fill them, once. There are enough orders for a lost index to hurt."""

import django
from django.core.management import call_command
from django.db import connection

ROWS = """
INSERT INTO shop_maker (name) SELECT 'Maker ' || n FROM generate_series(1, 50) n;
INSERT INTO shop_product (name, maker_id, stock)
    SELECT 'Product ' || n, 1 + n % 50, 1000000 FROM generate_series(1, 2000) n;
SET CONSTRAINTS ALL IMMEDIATE;
INSERT INTO shop_order (product_id, has_receipt)
    SELECT 1 + n % 2000, true FROM generate_series(1, 400000) n;
ANALYZE shop_maker, shop_product, shop_order;
"""

if __name__ == "__main__":
    django.setup()
    if "shop_order" not in connection.introspection.table_names():
        call_command("migrate", run_syncdb=True, verbosity=0)
        connection.cursor().execute(ROWS)
