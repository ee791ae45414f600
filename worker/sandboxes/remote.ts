// A sandbox as another Durable Object uses it.
import type { z } from 'zod'
import { toBytes } from '../../protocol/bytes.ts'
import type { GuestUpload } from '../../protocol/guest.ts'
import { newId } from '../../protocol/ids.ts'
import { type CreateSandbox, Sandbox } from '../../protocol/sandboxes.ts'
import type { Env } from '../env.ts'
import { type HostRequest, REQUEST_TIMEOUT_MS, sendToHost, uploadRequest } from '../hosts/host-client.ts'
import { unwrap } from '../http/outcome.ts'
import type { CreateSandboxOperation } from '../projects/operations.ts'
import type { SandboxRequest } from './actions.ts'
import type { Caller, SandboxObject } from './sandbox-object.ts'

export interface Remoteness {
  env: Env
  projectId: string
  /** Ends the waiting. */
  signal?: AbortSignal
}

/** Creates with one `key` make one sandbox, for 24 hours. With `reuse`, one that has the name will do. */
export async function createRemote(
  { env, projectId, signal }: Remoteness,
  key: string,
  settings: CreateSandbox,
  more: Partial<Pick<CreateSandboxOperation, 'reuse' | 'purpose'>> = {},
): Promise<{ sandbox: Sandbox; isNew: boolean }> {
  const operation = { kind: 'createSandbox', sandboxId: newId('sandbox'), settings, reuse: false, ...more } as const
  const call = { id: key, hasKey: true, bodyHash: '' }
  for (;;) {
    signal?.throwIfAborted()
    const reply = unwrap(await env.PROJECTS.getByName(projectId).start(projectId, call, operation))
    if (reply) return { sandbox: Sandbox.parse(JSON.parse(reply.json)), isNew: reply.status === 201 }
  }
}

/** By its name, since a create that was cut off has not told its id. It must have the labels. */
export async function deleteNamed(
  { env, projectId }: Remoteness,
  name: string,
  labels: Record<string, string> = {},
): Promise<void> {
  const id = await env.PROJECTS.getByName(projectId).resolve(name)
  if (id) await new RemoteSandbox({ env, projectId }, id).delete(labels)
}

export class RemoteSandbox {
  readonly id: string
  readonly caller: Caller
  readonly #from: Remoteness

  constructor(from: Remoteness, id: string) {
    this.#from = from
    this.id = id
    this.caller = { projectId: from.projectId, name: null }
  }

  /** A new one each time, since a stub stays broken once its object has been reset. */
  get stub(): DurableObjectStub<SandboxObject> {
    return this.#from.env.SANDBOXES.getByName(this.id)
  }

  async view(): Promise<Sandbox> {
    return Sandbox.parse(JSON.parse(unwrap(await this.stub.get(this.caller)).json))
  }

  /** The request must be one that takes effect once, however often it is made. */
  async call<Schema extends z.ZodType>(request: SandboxRequest, schema: Schema): Promise<z.infer<Schema>> {
    for (;;) {
      this.#from.signal?.throwIfAborted()
      const call = { id: newId('call'), hasKey: false, bodyHash: '' }
      const reply = unwrap(await this.stub.start(this.caller, call, request))
      if (reply) return schema.parse(JSON.parse(reply.json))
    }
  }

  /** Straight to its host. */
  async send(request: HostRequest): Promise<Response> {
    const { env, signal } = this.#from
    const route = unwrap(await this.stub.route(this.caller, { wake: true }))
    return sendToHost(env, route, { ...request, signal, timeoutMs: REQUEST_TIMEOUT_MS }, (reply) => reply)
  }

  async write(path: string, content: Uint8Array | string, user?: string): Promise<void> {
    const request: GuestUpload = { op: 'write', target: { path, user, sudo: true } }
    const reply = await this.send(uploadRequest(request, new Blob([toBytes(content)]).stream()))
    await reply.text()
  }

  /** One that is gone already, or lacks the labels, is no error. */
  async delete(labels: Record<string, string> = {}): Promise<void> {
    const filters = Object.entries(labels).map(([key, value]) => ({ key, value }))
    const outcome = await this.stub.delete(this.caller, filters)
    if (!outcome.ok && outcome.code !== 'not_found') unwrap(outcome)
  }
}
