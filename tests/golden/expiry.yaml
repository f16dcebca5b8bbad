name: A hold expires after a day
steps:
  - call: sandbox_pay
    id: rent
    arguments: {amount: 500, currency: KES, payee: "+254712345678", idempotency_key: invoice-1}
    expect: {decision: escalate, state: held, codes: [APPROVAL_REQUIRED], executions: 0}
  - wait: 25h
  - approve: rent
    expect: {status: 409, codes: [WRONG_STATE]}
  - show: rent
    expect: {decision: block, state: expired, codes: [HOLD_EXPIRED], executions: 0}
