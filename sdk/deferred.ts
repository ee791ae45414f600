export interface Deferred<Value> {
  promise: Promise<Value>
  resolve: (value: Value) => void
  reject: (error: unknown) => void
}

/** Like `Promise.withResolvers`, which Node 20 lacks. */
export function deferred<Value>(): Deferred<Value> {
  const settlers: Omit<Deferred<Value>, 'promise'> = { resolve: () => {}, reject: () => {} }
  const promise = new Promise<Value>((resolve, reject) => Object.assign(settlers, { resolve, reject }))
  // A caller need not wait for it, so a rejection that nobody takes must not end their program.
  promise.catch(() => {})
  return { ...settlers, promise }
}
