import type { Hono } from 'hono'
import { ApiError } from '../../../protocol/errors.ts'
import { Sandbox } from '../../../protocol/sandboxes.ts'
import { type AppEnv, noContent } from '../../http/route.ts'
import { stateOf } from '../api/views.ts'
import { enter } from './entry.ts'

/** `isRunning` leaves a sandbox in standby. As with E2B, it resumes a paused one that has `autoResume`. */
export function addHealthRoute(app: Hono<AppEnv>): void {
  app.get('/health', async (c) => {
    const sandbox = await enter(c)
    const view = await sandbox.view()
    if (view.state === 'paused' && view.timeout?.autoResume) await sandbox.call({ kind: 'wake' }, Sandbox)
    else if (stateOf(view) !== 'running') throw new ApiError('wrong_state', `The sandbox is ${view.state}.`)
    return noContent()
  })
}
