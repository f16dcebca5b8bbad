package lango.rules.unreached_library

fetch(url) := http.send({"method": "get", "url": url})

escalate contains {"code": "FOREIGN", "message": "Foreign."} if input.payment.currency != "KES"
