package lango.rules.null_and_false

escalate contains {"code": "HAS_COUNTRY", "message": "Has country."} if input.arguments.country

block contains {"code": "NOT_NEW", "message": "Not new."} if input.history.payee_is_new == false

waive_approval contains {"code": "NULL", "message": "Null."} if is_null(input.arguments.country)
