import { createApp } from './app.ts'
import { e2bAppFor } from './e2b/apps.ts'
import type { Env } from './env.ts'
import { previewAddressOf } from './previews/address.ts'
import { servePreview } from './previews/serve.ts'

export { LedgerObject } from './billing/ledger-object.ts'
export { BuildObject } from './builds/build-object.ts'
export { DriveObject } from './drives/drive-object.ts'
export { PlacementObject } from './hosts/placement-object.ts'
export { ProjectObject } from './projects/project-object.ts'
export { DispatcherObject } from './runs/dispatcher-object.ts'
export { RunObject } from './runs/run-object.ts'
export { SandboxObject } from './sandboxes/sandbox-object.ts'
export { SimulationObject } from './simulations/simulation-object.ts'

const api = createApp()

export default {
  // No route of the API exists on a preview's origin.
  fetch(request, env, context) {
    const address = previewAddressOf(env, request.url)
    const e2b = e2bAppFor(request, address)
    if (e2b) return e2b.fetch(request, env, context)
    return address ? servePreview(env, address, request) : api.fetch(request, env, context)
  },
} satisfies ExportedHandler<Env>
