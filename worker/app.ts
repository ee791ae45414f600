import { OpenAPIHono } from '@hono/zod-openapi'
import { ApiError, errorResponse } from '../protocol/errors.ts'
import { addArchiveRoutes } from './archive/hostd-routes.ts'
import { addBillingRoutes } from './billing/routes.ts'
import { addCallRoutes } from './calls/routes.ts'
import { addCheckpointRoutes } from './checkpoints/routes.ts'
import { addCodeRoutes } from './code/routes.ts'
import { addDashboardPages } from './dashboard/pages.ts'
import { addDashboardRoutes } from './dashboard/routes.ts'
import { addGuestDriveRoutes } from './drives/hostd-routes.ts'
import { addDriveRoutes } from './drives/routes.ts'
import { addEventRoutes } from './events/routes.ts'
import { addFileRoutes } from './files/routes.ts'
import { addTransferRoutes } from './files/transfer-routes.ts'
import { addHealthRoutes } from './health/routes.ts'
import { addHostdRoutes } from './hosts/hostd-routes.ts'
import { addHostRoutes } from './hosts/routes.ts'
import { useCommonHeaders } from './http/common-headers.ts'
import { toApiError } from './http/outcome.ts'
import type { App } from './http/route.ts'
import { addKeyRoutes } from './keys/routes.ts'
import { addLeaseRoutes } from './leases/routes.ts'
import { addMcpRoutes } from './mcp/routes.ts'
import { addMetricsRoutes } from './metrics/routes.ts'
import { addNetworkRoutes } from './network/routes.ts'
import { addPreviewRoutes } from './previews/routes.ts'
import { addProcessRoutes } from './processes/routes.ts'
import { addProjectRoutes } from './projects/routes.ts'
import { addRecordingRoutes } from './recordings/routes.ts'
import { addRunRoutes } from './runs/routes.ts'
import { addSandboxRoutes } from './sandboxes/routes.ts'
import { addSecretRoutes } from './secrets/routes.ts'
import { addServiceRoutes } from './services/routes.ts'
import { addSessionRoutes } from './sessions/routes.ts'
import { addSimulationRoutes } from './simulations/routes.ts'
import { addTemplateRoutes } from './templates/routes.ts'
import { addTriggerRoutes } from './triggers/routes.ts'
import { addUsageRoutes } from './usage/routes.ts'
import { addVolumeRoutes } from './volumes/routes.ts'

const CAPABILITIES = [
  addSandboxRoutes,
  addProcessRoutes,
  addServiceRoutes,
  addCodeRoutes,
  addTransferRoutes,
  addFileRoutes,
  addSessionRoutes,
  addLeaseRoutes,
  addNetworkRoutes,
  addSecretRoutes,
  addRecordingRoutes,
  addPreviewRoutes,
  addCheckpointRoutes,
  addTemplateRoutes,
  addRunRoutes,
  addTriggerRoutes,
  addSimulationRoutes,
  addVolumeRoutes,
  addDriveRoutes,
  addMcpRoutes,
  addUsageRoutes,
  addBillingRoutes,
  addEventRoutes,
  addCallRoutes,
  addKeyRoutes,
  addProjectRoutes,
  addHostRoutes,
  addHealthRoutes,
  addMetricsRoutes,
  addHostdRoutes,
  addArchiveRoutes,
  addGuestDriveRoutes,
]

export function createApp(): App {
  const app: App = new OpenAPIHono()
  addDashboardPages(app)
  useCommonHeaders(app)
  addDashboardRoutes(app)
  for (const addRoutes of CAPABILITIES) addRoutes(app)
  app.openAPIRegistry.registerComponent('securitySchemes', 'apiKey', { type: 'http', scheme: 'bearer' })
  app.doc31('/openapi.json', { openapi: '3.1.0', info: { title: 'catnap', version: '1' }, security: [{ apiKey: [] }] })

  app.notFound((c) => {
    const message = `There is no route ${c.req.method} ${c.req.path.slice(0, 200)}. /openapi.json lists them all.`
    return errorResponse(new ApiError('not_found', message), c.var.requestId)
  })
  app.onError((error, c) => errorResponse(toApiError(error, c.var.requestId), c.var.requestId))
  return app
}
