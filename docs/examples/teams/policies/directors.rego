package lango.rules.directors

escalate contains {
	"code": "DIRECTOR_NEEDED",
	"message": "HR's payments of 50,000 KES or more also need a director.",
	"approvals": 1,
	"approvers": "directors",
} if {
	input.agent.team == "hr"
	input.payment.amount_minor >= 5000000
}
