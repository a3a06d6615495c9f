"""Give transactions and gauges to Prometheus and to OTLP collectors."""
