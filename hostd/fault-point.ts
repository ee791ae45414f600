import { type FaultPoint, reportPoint } from '../protocol/fault-points.ts'

export function faultPoint(point: FaultPoint<'host'>): Promise<void> {
  return reportPoint(process.env.CATNAP_FAULT_URL, String(process.pid), point)
}
