"""Take in the spans, metrics and logs that services send to the diagnoser by OTLP."""
