// A sandbox as another Durable Object, or an adapter to another API, uses it.
import type { z } from 'zod'
import { toBytes } from '../../protocol/bytes.ts'
import type { GuestCall, GuestDownload, GuestTarget, WriteOptions } from '../../protocol/guest.ts'
import { Written } from '../../protocol/guest-results.ts'
import { idPattern, NAME_FORM, newId } from '../../protocol/ids.ts'
import { type CreateSandbox, Sandbox } from '../../protocol/sandboxes.ts'
import type { Call } from '../calls/calls.ts'
import type { Env } from '../env.ts'
import type { HostRequest } from '../hosts/host-client.ts'
import { unwrap } from '../http/outcome.ts'
import type { CreateSandboxOperation } from '../projects/operations.ts'
import { downloadRequest, type FindRoute, requestBodyOf, sendByRoute, uploadRequest } from '../relay/direct.ts'
import type { SandboxRequest } from './actions.ts'
import { notFound } from './record.ts'
import type { Caller, SandboxObject } from './sandbox-object.ts'

export interface Remoteness {
  env: Env
  projectId: string
  /** For the audit log. */
  actor?: string
  /** Ends the waiting. */
  signal?: AbortSignal
}

/** Creates with one `key`, or one call that has a key, make one sandbox, for 24 hours. With `reuse`, one that has the name will do. */
export async function createRemote(
  { env, projectId, signal }: Remoteness,
  key: string | Call,
  settings: CreateSandbox,
  more: Partial<Pick<CreateSandboxOperation, 'reuse' | 'purpose' | 'runId'>> = {},
): Promise<{ sandbox: Sandbox; isNew: boolean }> {
  const operation = { kind: 'createSandbox', sandboxId: newId('sandbox'), settings, reuse: false, ...more } as const
  for (
    let call = typeof key === 'string' ? { id: key, hasKey: true, bodyHash: '' } : key;
    ;
    call = { ...call, hasKey: true }
  ) {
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

/** By its id or its name. Whether an id is the project's shows at the first call. */
export async function findRemote(from: Remoteness, reference: string): Promise<RemoteSandbox> {
  if (idPattern('sandbox').test(reference)) return new RemoteSandbox(from, reference)
  const id = NAME_FORM.test(reference) && (await from.env.PROJECTS.getByName(from.projectId).resolve(reference))
  if (!id) throw notFound()
  return new RemoteSandbox(from, id)
}

export class RemoteSandbox {
  readonly id: string
  readonly caller: Caller
  readonly #from: Remoteness

  constructor(from: Remoteness, id: string) {
    this.#from = from
    this.id = id
    this.caller = { projectId: from.projectId, name: null, actor: from.actor }
  }

  /** A new one each time, since a stub stays broken once its object has been reset. */
  get stub(): DurableObjectStub<SandboxObject> {
    return this.#from.env.SANDBOXES.getByName(this.id)
  }

  async view(): Promise<Sandbox> {
    return Sandbox.parse(JSON.parse(unwrap(await this.stub.get(this.caller)).json))
  }

  /** Waits for as long as it takes. */
  async call<Schema extends z.ZodType>(request: SandboxRequest, schema: Schema): Promise<z.infer<Schema>> {
    const call = { id: newId('call'), hasKey: false, bodyHash: '' }
    for (let isFirst = true; ; isFirst = false) {
      this.#from.signal?.throwIfAborted()
      const { stub, caller } = this
      const reply = unwrap(await (isFirst ? stub.start(caller, call, request) : stub.follow(caller, call.id)))
      if (reply) return schema.parse(JSON.parse(reply.json))
    }
  }

  ask<Schema extends z.ZodType>(request: GuestCall, schema: Schema): Promise<z.infer<Schema>> {
    return this.call({ kind: 'guest', request }, schema)
  }

  /** Straight to its host. */
  send(request: (sudo: boolean) => HostRequest, { isUpload = false } = {}): Promise<Response> {
    const { env, signal } = this.#from
    const findRoute: FindRoute = async (wake) => unwrap(await this.stub.route(this.caller, { wake }))
    return sendByRoute(env, findRoute, (sudo) => ({ signal, ...request(sudo) }), { isUpload })
  }

  download(request: GuestDownload): Promise<Response> {
    return this.send((sudo) => downloadRequest(request, sudo))
  }

  /** Returns the file's whole path. The target's `sudo` is by default the sandbox's. If the content fails, the old file stays. */
  async write(
    target: GuestTarget,
    content: AsyncIterable<Uint8Array> | Uint8Array | string,
    options: WriteOptions = {},
  ): Promise<string> {
    const failed = new AbortController()
    const isWhole = typeof content === 'string' || content instanceof Uint8Array
    const stream = isWhole ? new Blob([toBytes(content)]).stream() : requestBodyOf(content, failed)
    const signal = AbortSignal.any([failed.signal, this.#from.signal ?? []].flat())
    const request = (sudo: boolean): HostRequest => ({
      ...uploadRequest({ op: 'write', target: { sudo, ...target }, ...options }, stream),
      signal,
    })
    const reply = await this.send(request, { isUpload: true }).finally(() => failed.signal.throwIfAborted())
    return Written.parse(await reply.json()).path
  }

  /** One that is gone already, or lacks the labels, is no error. */
  async delete(labels: Record<string, string> = {}): Promise<void> {
    const filters = Object.entries(labels).map(([key, value]) => ({ key, value }))
    const outcome = await this.stub.delete(this.caller, filters)
    if (!outcome.ok && outcome.code !== 'not_found') unwrap(outcome)
  }
}
