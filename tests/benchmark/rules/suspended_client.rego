package lango.rules.suspended_client

block contains {"code": "SUSPENDED_CLIENT", "message": "This client is suspended."} if {
	input.agent.client in data.suspended_clients
}
