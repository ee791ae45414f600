// What a trigger makes of a payload, free of effects.
import { ApiError } from '../../protocol/errors.ts'
import { Name } from '../../protocol/fields.ts'
import { idFrom } from '../../protocol/ids.ts'
import { valueAt } from '../../protocol/json.ts'
import { parseInput } from '../../protocol/parse.ts'
import type { CreateRun } from '../../protocol/runs.ts'
import { Source } from '../../protocol/source.ts'
import { type Bind, BRACED, type CreateTrigger, type Filter } from '../../protocol/triggers.ts'

const CLOSED_PULL_REQUEST: Filter = { events: ['pull_request'], actions: ['closed'] }
const HASH_LENGTH = 12

/** The part that the delivery does not fit, or null. */
function misfit({ events, actions, match = {} }: Filter, event: string | null, payload: unknown): string | null {
  const isAmong = (value: unknown, wanted: unknown): boolean => [wanted].flat().includes(value ?? null)
  if (events && !isAmong(event, events)) return 'events'
  if (actions && !isAmong(valueAt(payload, '/action'), actions)) return 'actions'
  const [pointer] = Object.entries(match).find(([each, wanted]) => !isAmong(valueAt(payload, each), wanted)) ?? []
  return pointer === undefined ? null : `match ${pointer}`
}

export interface Decision {
  closes: boolean
  /** Why it starts no run, or null. */
  idleBecause: string | null
}

export function decide(
  { enabled, verify, filter = {}, bind, closeOn }: CreateTrigger,
  event: string | null,
  payload: unknown,
): Decision {
  if (!enabled) return { closes: false, idleBecause: 'The trigger is disabled.' }
  if (verify === 'github' && event === 'ping' && !filter.events?.includes(event))
    return { closes: false, idleBecause: "It is GitHub's ping." }
  const isForPullRequests =
    verify === 'github' && (filter.events?.some((each) => each.startsWith('pull_request')) ?? true)
  const closing = (closeOn ?? (isForPullRequests && bind?.name && CLOSED_PULL_REQUEST)) || null
  const closes = closing !== null && misfit(closing, event, payload) === null
  const part = misfit(filter, event, payload)
  // What closes a sandbox has a last run in it only if the filter asks for that by name.
  const isAskedFor = closing?.actions ? filter.actions : filter.events
  if (closes && (part !== null || !isAskedFor)) return { closes, idleBecause: 'It deletes the sandbox.' }
  return { closes, idleBecause: part && `It does not fit the filter's ${part}.` }
}

function fill(field: keyof Bind, binding: string, payload: unknown): string {
  const textAt = (pointer: string): string => {
    const value = valueAt(payload, pointer)
    // Its neighbours would be rounded to the same.
    if (typeof value === 'number' && Math.abs(value) > Number.MAX_SAFE_INTEGER)
      throw new ApiError('invalid_request', `bind.${field}: the number at ${pointer} is too large to be read exactly.`)
    if (typeof value === 'number' || (typeof value === 'string' && value !== '')) return String(value)
    throw new ApiError('invalid_request', `bind.${field}: the payload has no text or number at ${pointer}.`)
  }
  return binding.startsWith('/') ? textAt(binding) : binding.replaceAll(BRACED, (_, pointer: string) => textAt(pointer))
}

/** A text that is no name gets a hash, so that two which read alike still have a sandbox each. */
export async function toName(text: string): Promise<string> {
  if (Name.safeParse(text).success) return text
  const words = text.toLowerCase().match(/[a-z0-9]+/g) ?? ['x']
  return `${words.join('-').slice(0, 62 - HASH_LENGTH)}-${(await idFrom('sandbox', text)).slice(-HASH_LENGTH)}`
}

export function boundName({ bind }: CreateTrigger, payload: unknown): Promise<string | null> {
  return Promise.try(() => (bind?.name ? toName(fill('name', bind.name, payload)) : null))
}

/** A URL and a ref from a payload pass the same checks as a caller's. */
export function boundRun({ run, bind = {} }: CreateTrigger, name: string | null, payload: unknown): CreateRun {
  const { sandbox } = run
  const bound = (['url', 'ref'] as const).flatMap((field) =>
    bind[field] ? [[field, fill(field, bind[field], payload)]] : [],
  )
  const git = { ...sandbox.source?.git, ...Object.fromEntries(bound) }
  const source = bound.length > 0 ? parseInput(Source, { ...sandbox.source, git }) : sandbox.source
  return { ...run, sandbox: { ...sandbox, name: name ?? sandbox.name, source } }
}
