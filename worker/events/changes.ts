// The events that two readings of a sandbox show. A reading is sent until it is taken, so none is lost or doubled.
import type { Posting } from '../billing/books.ts'
import { describeExcess, type Excess } from '../billing/caps.ts'
import type { Drafts } from './feed.ts'

export function* eventsOf({ before, after }: Posting, excess: Excess | null): Generator<Drafts['event']> {
  const { id: sandboxId, name, labels, activity } = after
  if (!activity) return
  const { state, stateReason, recovery } = activity
  const was = before?.activity
  const about = { name, labels }
  if (state === 'lost' && was?.state !== 'lost') {
    const message = `The sandbox is lost: ${recovery?.reason}.`
    yield { type: 'sandbox.lost', sandboxId, message, details: { ...about, reason: recovery?.reason } }
  } else if (state !== 'lost' && recovery && recovery.at !== was?.recovery?.at) {
    const { reason, rolledBackTo } = recovery
    const message = `The sandbox was recovered: ${reason}.`
    yield { type: 'sandbox.recovered', sandboxId, message, details: { ...about, reason, rolledBackTo } }
  }
  if (state === 'paused' && was?.state !== 'paused' && stateReason !== 'requested') {
    const cap = stateReason === 'spendCap' ? excess : null
    const message = `The sandbox was paused (${stateReason}).${cap ? ` ${describeExcess(cap)}` : ''}`
    yield { type: 'sandbox.paused', sandboxId, message, details: { ...about, reason: stateReason, cap } }
  }
}
