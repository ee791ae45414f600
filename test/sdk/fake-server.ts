import { vi } from 'vitest'
import { Transport } from '../../sdk/transport.ts'

export const NO_SERVER = 'http://catnap.invalid'

/** A transport whose requests go to `answer`, and never to the network. */
export function transportTo(answer, maxRetries = 20) {
  const fetch = async (url, init) => answer(new URL(url), init)
  return new Transport({ url: NO_SERVER, key: 'key', keyVariable: 'KEY', fetch, maxRetries })
}

export const refusal = (status, code) => Response.json({ error: { code, message: 'no', requestId: 'rq1' } }, { status })

/** Moves the fake clock on until the promise has settled. */
export async function withoutPauses(promise) {
  const progress = { isSettled: false }
  void Promise.allSettled([promise]).then(() => (progress.isSettled = true))
  for (let turns = 0; !progress.isSettled; turns++) {
    if (turns > 1000) throw new Error('it never settled')
    await vi.advanceTimersByTimeAsync(1000)
  }
  return promise
}
