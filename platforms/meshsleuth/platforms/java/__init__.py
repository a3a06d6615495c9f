"""Put our agent into Java images."""
