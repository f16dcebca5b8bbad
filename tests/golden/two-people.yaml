name: A large payment takes two different people
profile: en-NG
steps:
  - call: sandbox_pay
    id: stock
    arguments: {amount: 100000, currency: NGN, payee: "+2348031234567", idempotency_key: invoice-1}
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
