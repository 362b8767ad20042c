// The vault, the four API keys and the webhooks' key, and the settings that refer to its secrets.

param name string
param location string
param tags object
param isPrivate bool
param appPrincipalId string
param deployerId string
param vaultSettings string[]
@secure()
param keySeed string

// A vault allows no underscore in a name.
func nameInVault(setting string) string => toLower(replace(setting, '_', '-'))

var keySettings = [
  'ORCHESTRATOR_EVENTS_KEY'
  'ORCHESTRATOR_VIEWER_KEY'
  'ORCHESTRATOR_OPERATOR_KEY'
  'ORCHESTRATOR_ADMIN_KEY'
  'ORCHESTRATOR_WEBHOOK_KEY'
]
var userRole = '4633458b-17de-408a-b874-0445c86b69e6' // Key Vault Secrets User
var officerRole = 'b86a8fe4-44ce-4948-aee5-eccb2c155cd7' // Key Vault Secrets Officer

// Earlier API versions retire on 27 February 2027. Bicep 0.29 has no types for this one, and would warn.
#disable-next-line BCP081
resource vault 'Microsoft.KeyVault/vaults@2026-02-01' = {
  name: name
  location: location
  tags: tags
  properties: {
    tenantId: subscription().tenantId
    sku: { family: 'A', name: 'standard' }
    enableRbacAuthorization: true
    publicNetworkAccess: isPrivate ? 'Disabled' : 'Enabled'
  }
}

// Creates only the keys that the vault lacks, so no deployment replaces one. The template is JSON, loaded
// as data, because Bicep 0.29 knows `onlyIfNotExists` neither in its own files nor in a module.
// Each key is a one-way hash of the seed, so the holder of one learns nothing about another.
// They are made one at a time: a vault can refuse changes that are made side by side (Azure/bicep#3113).
#disable-next-line no-deployments-resources
resource keys 'Microsoft.Resources/deployments@2024-03-01' = {
  name: 'keys'
  properties: {
    mode: 'Incremental'
    expressionEvaluationOptions: { scope: 'inner' }
    template: loadJsonContent('keys.json')
    parameters: {
      vaultName: { value: vault.name }
      names: { value: map(keySettings, setting => nameInVault(setting)) }
      seed: { value: keySeed }
    }
  }
}

resource appAccess 'Microsoft.Authorization/roleAssignments@2022-04-01' = {
  scope: vault
  name: guid(vault.id, appPrincipalId, userRole)
  properties: {
    principalId: appPrincipalId
    principalType: 'ServicePrincipal'
    roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', userRole)
  }
}

resource deployerAccess 'Microsoft.Authorization/roleAssignments@2022-04-01' = if (!empty(deployerId)) {
  scope: vault
  name: guid(vault.id, deployerId, officerRole)
  properties: {
    principalId: deployerId
    roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', officerRole)
  }
}

output id string = vault.id
output name string = vault.name
output settings object = toObject(
  union(keySettings, vaultSettings),
  setting => setting,
  setting => '@Microsoft.KeyVault(VaultName=${name};SecretName=${nameInVault(setting)})'
)
