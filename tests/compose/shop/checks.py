def never(request, response):
    return False
