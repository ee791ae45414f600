import type { CreateRunInput } from '../protocol/runs.ts'
import type { Source } from '../protocol/source.ts'
import type { CreateTriggerInput, Delivery, Trigger } from '../protocol/triggers.ts'
import { Resources } from './management.ts'
import { type CallOptions, segment } from './transport.ts'

/** Its URL may be left to `bind.url`. */
type BoundSource = Omit<Source, 'git'> & { git?: Partial<NonNullable<Source['git']>> }
type BoundSandbox = Omit<NonNullable<CreateRunInput['sandbox']>, 'source'> & { source?: BoundSource | null }

export type TriggerSettings = Omit<CreateTriggerInput, 'run'> & {
  run: Omit<CreateRunInput, 'sandbox'> & { sandbox?: BoundSandbox }
}

/** A reference is a trigger's id or name. */
export class Triggers extends Resources<Trigger, Trigger> {
  protected readonly path = '/v1/triggers'
  protected readonly goneCode = 'trigger_not_found'

  create(settings: TriggerSettings, options?: CallOptions): Promise<Trigger> {
    return this.transport.json({ ...options, method: 'POST', path: this.path, json: settings })
  }

  /** Takes a JSON merge patch of its settings. Its URL stays the same. */
  async update(reference: string, patch: Record<string, unknown>, options?: CallOptions): Promise<Trigger> {
    return this.transport.json({ ...options, method: 'PATCH', path: this.pathOf(reference), json: patch })
  }

  /** Newest first, over all pages. */
  async *deliveries(reference: string, options?: CallOptions): AsyncGenerator<Delivery> {
    yield* this.transport.items<Delivery>({ ...options, path: this.pathOf(reference, '/deliveries') })
  }

  async delivery(reference: string, id: string, options?: CallOptions): Promise<Delivery & { payload: unknown }> {
    return this.transport.json({
      ...options,
      method: 'GET',
      path: this.pathOf(reference, `/deliveries/${segment(id)}`),
    })
  }

  /** Makes a new delivery of the same payload. */
  async redeliver(reference: string, id: string, options?: CallOptions): Promise<Delivery> {
    const path = this.pathOf(reference, `/deliveries/${segment(id)}/redeliver`)
    return this.transport.json({ ...options, method: 'POST', path })
  }
}
