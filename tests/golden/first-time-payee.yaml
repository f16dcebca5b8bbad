name: A sizeable first payment goes to a person, mandate or not
steps:
  - mandate: {total: "90,000 KES"}
  - call: sandbox_pay
    id: first
    arguments: {amount: 10000, currency: KES, payee: "+254712345678", idempotency_key: invoice-1}
    expect: {decision: escalate, state: held, codes: [FIRST_TIME_PAYEE], executions: 0}
  - approve: first
    expect: {decision: allow, state: succeeded, codes: [], executions: 1}
  - call: sandbox_pay
    arguments: {amount: 11000, currency: KES, payee: "+254712345678", idempotency_key: invoice-2}
    expect: {decision: allow, state: succeeded, codes: [], executions: 1}
