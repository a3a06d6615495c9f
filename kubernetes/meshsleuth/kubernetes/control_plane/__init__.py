"""Put our objects into a cluster, wait for them, reach them, and remove them."""
