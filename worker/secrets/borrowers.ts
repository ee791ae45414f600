import { LOAN_MS } from '../../protocol/host-network.ts'
import type { Env } from '../env.ts'
import { type HostRoute, readJson, sendToHost } from '../hosts/host-client.ts'
import { fanOut } from '../http/fan-out.ts'
import { logFailure } from '../http/outcome.ts'

const PREFIX = 'borrower_v1/'
const RECALL_TIMEOUT_MS = 3000

interface Borrower {
  route: HostRoute
  untilMs: number
}

/** The hosts that may have a project's secrets or recordings in memory. */
export class Borrowers {
  readonly #env: Env
  readonly #kv: SyncKvStorage

  constructor(env: Env, kv: SyncKvStorage) {
    this.#env = env
    this.#kv = kv
  }

  /** Each entry covers two loans' time, so that a busy host costs one write a minute. */
  note(route: HostRoute): void {
    const known = this.#kv.get<Borrower>(PREFIX + route.hostId)
    if (known?.route.url === route.url && known.untilMs > Date.now() + LOAN_MS) return
    this.#kv.put<Borrower>(PREFIX + route.hostId, { route, untilMs: Date.now() + 2 * LOAN_MS })
  }

  /** Makes them ask again. One that cannot be told drops what it has when the loan runs out. */
  async recall(projectId: string): Promise<void> {
    const request = { method: 'POST', path: '/recall', json: { projectId }, timeoutMs: RECALL_TIMEOUT_MS }
    const tell = async ([key, { route, untilMs }]: [string, Borrower]): Promise<unknown> =>
      untilMs < Date.now()
        ? this.#kv.delete(key)
        : sendToHost(this.#env, route, request, readJson).catch((error: unknown) =>
            logFailure('a host was not told of a changed secret or recording', error, { host: route.hostName }),
          )
    await fanOut(this.#kv.list<Borrower>({ prefix: PREFIX }), tell)
  }
}
