import { createApp } from './app.ts'
import type { Env } from './env.ts'
import { previewAddressOf } from './previews/address.ts'
import { servePreview } from './previews/serve.ts'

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
    return address ? servePreview(env, address, request) : api.fetch(request, env, context)
  },
} satisfies ExportedHandler<Env>
