import { ApiError } from '../../protocol/errors.ts'
import type { PreviewRequest } from '../../protocol/host-network.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { encodeRequest, limitTime, readResult, unanswered } from '../channel/guest-call.ts'
import { NoResult } from '../channel/guest-replies.ts'
import type { Link } from '../channel/link.ts'
import { type Gate, Tunnel } from '../channel/tunnel.ts'
import type { MachineRecord } from '../machines/records.ts'
import type { Traffic } from '../machines/traffic.ts'

const DIAL_MS = 60_000
/** The longest wait that a timer takes. */
const MAX_TIMER_MS = 2 ** 31 - 1

interface Parts {
  link: Link
  traffic: Traffic
  record: () => MachineRecord
  beginCall: () => Promise<Disposable>
}

type Pass = Pick<PreviewRequest, 'previewId' | 'version' | 'expiresAtMs' | 'hasToken'>

export interface Inbound {
  tunnel: Tunnel
  /** Keeps the sandbox awake. Once it is disposed of, only bytes do. */
  hold: Disposable
}

/** One sandbox's way in: connections to its ports, for previews and for forwarding. */
export class Ports {
  readonly #parts: Parts
  readonly #open = new Map<Tunnel, Pass | null>()
  #dialling = 0

  constructor(parts: Parts) {
    this.#parts = parts
  }

  /** `pass` is null for a port that its owner forwards. */
  async dial(port: number, pass: Pass | null): Promise<Inbound> {
    // Anyone can call a public preview, and must not be able to keep its owner out.
    const limit = LIMITS.inboundConnections[pass?.hasToken === false ? 'withoutToken' : 'inAll']
    if (this.#open.size + this.#dialling >= limit)
      throw new ApiError('sandbox_busy', `The sandbox has ${limit} connections to its ports, which is the limit.`)
    this.#requireValid(pass)
    using during = new DisposableStack()
    this.#dialling++
    during.defer(() => this.#dialling--)
    using undo = new DisposableStack()
    const hold = undo.use(await this.#parts.beginCall())
    const stream = undo.use(this.#parts.link.open())
    during.use(limitTime(stream, DIAL_MS, () => unanswered(DIAL_MS)))
    await stream.write(encodeRequest({ op: 'dial', port }))
    await readResult(stream, NoResult)
    this.#requireValid(pass)
    undo.move()

    const tunnel = new Tunnel(this.#parts.link, stream, this.#gateFor(pass))
    const leftMs = pass?.expiresAtMs ? Math.min(MAX_TIMER_MS, pass.expiresAtMs - Date.now()) : null
    const expiry = leftMs === null ? undefined : setTimeout(() => tunnel.destroy(), leftMs)
    this.#open.set(tunnel, pass)
    tunnel.once('close', () => {
      this.#open.delete(tunnel)
      clearTimeout(expiry)
    })
    return { tunnel, hold }
  }

  /** A visitor who leaves is no reason to wake. */
  #gateFor(pass: Pass | null): Gate {
    const { traffic } = this.#parts
    return async (bytes, signal) => {
      if (bytes > 0 || !pass) await traffic.admit(pass ? 'previewSocket' : 'port', signal)
    }
  }

  /** The Worker may know of a preview before this host's settings have it. */
  #isValid(pass: Pass | null): boolean {
    const { version, previewIds } = this.#parts.record().settings
    return !pass || pass.version > version || previewIds.includes(pass.previewId)
  }

  #requireValid(pass: Pass | null): void {
    if (!this.#isValid(pass)) throw new ApiError('preview_not_found', 'The preview was deleted.')
  }

  /** Cuts the connections of previews that were deleted. */
  review(): void {
    for (const [tunnel, pass] of this.#open) if (!this.#isValid(pass)) tunnel.destroy()
  }

  close(): void {
    for (const tunnel of this.#open.keys()) tunnel.destroy()
  }
}
