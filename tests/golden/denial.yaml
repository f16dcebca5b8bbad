name: A denied payment stays denied
steps:
  - call: sandbox_pay
    id: rent
    arguments: {amount: 500, currency: KES, payee: "+254712345678", idempotency_key: invoice-1}
    expect: {decision: escalate, state: held, codes: [APPROVAL_REQUIRED], executions: 0}
  - deny: rent
    expect: {decision: block, state: denied, codes: [DENIED], executions: 0}
  - call: sandbox_pay
    arguments: {amount: 500, currency: KES, payee: "+254712345678", idempotency_key: invoice-1}
    expect: {decision: block, state: denied, codes: [DENIED], executions: 0, replayed: true}
