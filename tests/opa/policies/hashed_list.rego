package lango.rules.hashed_list

block contains {"code": "LISTED", "message": "Listed."} if crypto.sha256(input.payment.payee) in {crypto.sha256("+254700000666")}
