/** Resolves to null if `ms` pass first. The work goes on. */
export async function within<Value>(ms: number, work: Promise<Value>): Promise<Value | null> {
  const { promise: expired, resolve } = Promise.withResolvers<null>()
  const timer = setTimeout(() => resolve(null), ms)
  try {
    return await Promise.race([work, expired])
  } finally {
    clearTimeout(timer)
  }
}
