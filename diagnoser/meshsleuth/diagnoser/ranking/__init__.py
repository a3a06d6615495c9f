"""Say which operation or service is at fault. Detectors name suspects; `scoring` orders them."""
