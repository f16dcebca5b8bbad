name: A held payment goes once another person approves
steps:
  - call: sandbox_pay
    id: rent
    arguments: {amount: 500, currency: KES, payee: "+254712345678", idempotency_key: invoice-1}
    expect: {decision: escalate, state: held, codes: [APPROVAL_REQUIRED], executions: 0}
  - approve: rent
    by: agent
    expect: {status: 403, codes: [SELF_APPROVAL]}
  - approve: rent
    expect: {decision: allow, state: succeeded, codes: [], executions: 1}
  - call: sandbox_pay
    arguments: {amount: 500, currency: KES, payee: "+254712345678", idempotency_key: invoice-1}
    expect: {decision: allow, state: succeeded, codes: [], executions: 0, replayed: true}
