name: A large payment takes two different people
steps:
  - call: sandbox_pay
    id: stock
    arguments: {amount: 100000, currency: KES, payee: "+254712345678", idempotency_key: invoice-1}
    expect: {decision: escalate, state: held, codes: [ENHANCED_REVIEW, FIRST_TIME_PAYEE], executions: 0}
  - approve: stock
    by: amina
    expect: {state: held}
  - approve: stock
    by: amina
    expect: {status: 409, codes: [ALREADY_VOTED]}
  - approve: stock
    by: baraka
    expect: {decision: allow, state: succeeded, codes: [], executions: 1}
