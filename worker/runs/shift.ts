import { idFrom } from '../../protocol/ids.ts'
import type { Remoteness } from '../sandboxes/remote.ts'
import type { RunOrder } from './order.ts'
import type { RunStore } from './record.ts'

/** One stretch of work on a run. */
export interface Shift extends Remoteness {
  order: RunOrder
  store: RunStore
  /** Fires when the stretch is over, and when the run is cancelled. */
  signal: AbortSignal
}

/** Ends a run as failed, for a cause that another try would meet again. */
export class RunFailure extends Error {}

export function step<Value>({ store, signal }: Shift, name: string, work: () => Promise<Value>): Promise<Value> {
  return store.steps.once(name, signal, work)
}

/** The same at each try, so that the guest starts it once. */
export function processIdOf({ id }: RunOrder, purpose: 'agent' | 'fetch' | 'validator'): Promise<string> {
  return idFrom('process', `${id} ${purpose}`)
}
