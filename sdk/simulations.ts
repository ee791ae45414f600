import type { CreateSimulationInput, Simulation, SimulationSummary, Trial } from '../protocol/simulations.ts'
import { Jobs } from './management.ts'
import type { CallOptions } from './transport.ts'

export class Simulations extends Jobs<CreateSimulationInput, SimulationSummary, Simulation> {
  protected readonly path = '/v1/simulations'
  protected readonly goneCode = 'simulation_not_found'

  /** With the result of each run that has ended. */
  async export(id: string, options?: CallOptions): Promise<Simulation & { trials: Trial[] }> {
    return this.transport.json({ ...options, method: 'GET', path: this.pathOf(id, '/export') })
  }

  async exportCsv(id: string, options?: CallOptions): Promise<string> {
    const request = { ...options, method: 'GET', path: this.pathOf(id, '/export'), query: { format: 'csv' } } as const
    return this.transport.call(request, (response) => response.text())
  }
}
