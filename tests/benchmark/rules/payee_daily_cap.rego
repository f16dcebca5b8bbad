package lango.rules.payee_daily_cap

block contains {"code": "PAYEE_DAILY_CAP", "message": "A payee gets at most 200,000 KES a day."} if {
	input.history.payee_today_minor + input.payment.amount_minor > 20000000
}
