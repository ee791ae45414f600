import type { Har } from '../protocol/har.ts'
import type { AnswerApproval, AnsweredApproval, Approval, Network, NetworkInput } from '../protocol/network.ts'
import { type CallOptions, segment, type Transport } from './transport.ts'

export type AnswerOptions = AnswerApproval & CallOptions

/** A sandbox's outbound traffic. None of these calls wakes it. */
export class SandboxNetwork {
  readonly #transport: Transport
  readonly #path: string

  constructor(transport: Transport, sandboxPath: string) {
    this.#transport = transport
    this.#path = sandboxPath
  }

  get(options?: CallOptions): Promise<Network> {
    return this.#transport.json({ ...options, method: 'GET', path: `${this.#path}/network` })
  }

  /** Replaces the policy. Resolves once it is in force, and connections that it forbids have been cut. */
  set(policy: NetworkInput, options?: CallOptions): Promise<Network> {
    return this.#transport.json({ ...options, method: 'PUT', path: `${this.#path}/network`, json: policy })
  }

  /** What `ask` rules are holding. A session's `onApprovals` is told as it changes. */
  approvals(options?: CallOptions): Promise<Approval[]> {
    return this.#transport.all({ ...options, path: `${this.#path}/approvals` })
  }

  approve(id: string, options?: AnswerOptions): Promise<AnsweredApproval> {
    return this.#answer(id, 'approve', options)
  }

  deny(id: string, options?: AnswerOptions): Promise<AnsweredApproval> {
    return this.#answer(id, 'deny', options)
  }

  /** What it has recorded under a policy with `record`. `catnap.recordings.set` stores that for replay. */
  recording(options?: CallOptions): Promise<Har> {
    return this.#transport.json({ ...options, method: 'GET', path: `${this.#path}/recording` })
  }

  clearRecording(options?: CallOptions): Promise<void> {
    return this.#transport.delete({ ...options, path: `${this.#path}/recording` })
  }

  async #answer(
    id: string,
    verb: string,
    { rememberSeconds, ...options }: AnswerOptions = {},
  ): Promise<AnsweredApproval> {
    const path = `${this.#path}/approvals/${segment(id)}/${verb}`
    return this.#transport.json({ ...options, method: 'POST', path, json: { rememberSeconds } })
  }
}
