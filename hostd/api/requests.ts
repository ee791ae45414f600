import type { HttpBindings } from '@hono/node-server'
import type { Context, Hono } from 'hono'
import type { z } from 'zod'
import { parseInput, parseJson } from '../../protocol/parse.ts'
import type { Machine } from '../machines/machine.ts'

export interface HostEnv {
  Bindings: HttpBindings
  Variables: { epoch: number; body: Uint8Array }
}
export type HostApp = Hono<HostEnv>
export type HostRequest = Context<HostEnv>
export type MachineOf = (c: HostRequest) => Machine

export function bodyOf<Schema extends z.ZodType>(c: Context<HostEnv>, schema: Schema): z.infer<Schema> {
  return parseInput(schema, parseJson(c.var.body))
}
