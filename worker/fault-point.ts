import { type FaultPoint, reportPoint } from '../protocol/fault-points.ts'
import type { Env } from './env.ts'

export function faultPoint(env: Env, point: FaultPoint<'worker'>): Promise<void> {
  return reportPoint(env.FAULT_URL, 'worker', point)
}
