package lango.rules.annotated

# METADATA
# title: Foreign payments
# custom:
#   owner: treasury
escalate contains {"code": "FOREIGN", "message": "Foreign."} if input.payment.currency != "KES"
