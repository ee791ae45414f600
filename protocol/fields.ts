import { z } from 'zod'
import { ID_FORM, NAME_FORM } from './ids.ts'
import { LIMITS } from './limits.ts'
import { toMicroUsd } from './money.ts'

export function byteLength(text: string): number {
  return new TextEncoder().encode(text).length
}

/** Text that a Linux system call can take. */
export function systemText(maxBytes: number): z.ZodString {
  return z
    .string()
    .refine((text) => !text.includes('\0'), 'must not contain a NUL character')
    .refine((text) => byteLength(text) <= maxBytes, `must be at most ${maxBytes} bytes`)
}

export function integer({ min, max }: { min: number; max: number }): z.ZodInt {
  const error = `must be a whole number from ${min} to ${max}`
  return z.int({ error, abort: true }).min(min, { error, abort: true }).max(max, { error, abort: true })
}

/** A whole number in a query. */
export function queryInteger(range: { min: number; max: number }): z.ZodType<number, string> {
  return z.string().regex(/^\d+$/, 'must be a whole number').transform(Number).pipe(integer(range))
}

export const ANY_COUNT = { min: 0, max: Number.MAX_SAFE_INTEGER }
export const Flag = z.stringbool().default(false)

export const Time = z.iso.datetime().meta({ example: '2026-01-31T09:30:00.000Z' })

/** A time that a user gives, in any zone. */
export const FutureTime = z.iso
  .datetime({ offset: true, error: 'must be a time such as 2026-01-31T09:30:00Z', abort: true })
  .refine((time) => Date.parse(time) > Date.now(), 'must be in the future')

export const Dollars = z
  .number('must be a number of US dollars')
  .min(0, 'must not be negative')
  .max(LIMITS.spendCapUsd, `must be at most ${LIMITS.spendCapUsd}`)
  .refine((usd) => Math.abs(toMicroUsd(usd) / 1e6 - usd) < 1e-9, 'must have at most six decimal places')

export const Port = integer(LIMITS.port)

export const Name = z
  .string()
  .regex(NAME_FORM, 'must be 1 to 63 lower-case letters, digits and hyphens, and not start with a hyphen')
  .refine(
    (name) => !ID_FORM.test(name),
    'must not look like an id (two letters, then 20 letters and digits); add a hyphen',
  )

/** A name for people to read. */
export const Title = z
  .string()
  .min(1)
  .max(200)
  .regex(/^\P{Cc}*$/u, 'must not contain control characters')

export const WebUrl = z
  .string()
  .max(LIMITS.urlLength)
  .refine((text) => {
    const url = URL.parse(text)
    return /^https?:$/.test(url?.protocol ?? '') && url?.username === '' && url.password === ''
  }, 'must be an http or https URL without a user name or password')

export const UserName = z.string().regex(/^[A-Za-z_][\w.-]{0,31}$/, 'must be a Linux user name')
export const Path = systemText(LIMITS.pathBytes).min(1, 'must not be empty')

export const EnvName = z
  .string()
  .regex(
    /^[A-Za-z_][\w.-]{0,255}$/,
    'must be up to 256 letters, digits, "_", "." and "-", starting with a letter or "_"',
  )
export const EnvValue = systemText(LIMITS.argumentBytes)
export const Env = z
  .record(EnvName, EnvValue)
  .refine((env) => Object.keys(env).length <= LIMITS.envCount, `must have at most ${LIMITS.envCount} variables`)
  .refine(
    (env) => byteLength(JSON.stringify(env)) <= LIMITS.envBytes,
    `must be at most ${LIMITS.envBytes} bytes as JSON`,
  )

export const LabelKey = z
  .string()
  .regex(/^[A-Za-z0-9][\w./-]{0,127}$/, 'must be up to 128 letters, digits and "_./-", starting with a letter or digit')
export const LabelValue = z.string().max(LIMITS.labelValueLength)
export const Labels = z
  .record(LabelKey, LabelValue)
  .refine((labels) => Object.keys(labels).length <= LIMITS.labelCount, `must have at most ${LIMITS.labelCount} labels`)
  .refine(
    (labels) => byteLength(JSON.stringify(labels)) <= LIMITS.labelsBytes,
    `must be at most ${LIMITS.labelsBytes} bytes as JSON`,
  )

export const PageQuery = z.strictObject({
  limit: z.coerce
    .number()
    .pipe(integer({ min: 1, max: LIMITS.pageSize }))
    .default(100),
  cursor: z
    .string()
    .regex(/^\d{1,15}\.[a-z0-9]{22}$/, 'must be the nextCursor of an earlier page')
    .optional(),
})
export type PageQuery = z.infer<typeof PageQuery>

export interface Page<Item> {
  items: Item[]
  nextCursor: string | null
}

export function pageOf<Item extends z.ZodType>(item: Item): z.ZodType<Page<z.infer<Item>>> {
  return z.object({ items: z.array(item), nextCursor: z.string().nullable() })
}

export function listOf<Item extends z.ZodType>(item: Item): z.ZodObject<{ items: z.ZodArray<Item> }> {
  return z.object({ items: z.array(item) })
}

export const Empty = z.strictObject({})
export const Pending = z.object({ pending: z.url() }).meta({ id: 'Pending' })
export const ErrorBody = z
  .object({ error: z.object({ code: z.string(), message: z.string(), requestId: z.string() }) })
  .meta({ id: 'Error' })
