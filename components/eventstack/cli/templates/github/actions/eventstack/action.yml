name: Set up Eventstack
description: Installs the project. Given a role or an organization, it also installs Pulumi and logs in by OIDC.

inputs:
  role:
    description: The IAM role to assume. Without one, the job gets no credentials for the cloud and the cluster.
    default: ""
  region:
    description: The cluster's region.
    default: ""
  cluster:
    description: The EKS cluster, which is also the name of the kubeconfig context.
    default: ""
  organization:
    description: The organization in Pulumi Cloud. Empty where the state is in a bucket.
    default: ""
  token-scope:
    description: "`user:NAME` or `team:NAME`, for a personal or a team token in place of the organization's."
    default: ""
  backend:
    description: The API's address, for a self-hosted Pulumi Cloud.
    default: ""
  seconds:
    description: How long the credentials last. A job that outlives them can no longer save its state.
    default: "3600"

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v7
      with:
        python-version: "3.12"
    - name: Install the project
      shell: bash
      run: |
        python -m venv .venv
        .venv/bin/pip install --requirement requirements.txt
        echo "$PWD/.venv/bin" >> "$GITHUB_PATH"
    # For a stack's `charts`.
    - uses: azure/setup-helm@v4
      with:
        version: v4.2.0
    - if: inputs.role != '' || inputs.organization != ''
      uses: pulumi/actions@v7
    - if: inputs.organization != ''
      uses: pulumi/auth-actions@v2
      with:
        organization: ${{ inputs.organization }}
        requested-token-type: >-
          urn:pulumi:token-type:access_token:${{ startsWith(inputs.token-scope, 'user:') && 'personal'
          || startsWith(inputs.token-scope, 'team:') && 'team' || 'organization' }}
        scope: ${{ inputs.token-scope }}
        token-expiration: ${{ inputs.seconds }}
        cloud-url: ${{ inputs.backend }}
    - if: inputs.organization != ''
      name: Look for stacks in the organization
      shell: bash
      env:
        ORGANIZATION: ${{ inputs.organization }}
        PULUMI_BACKEND_URL: ${{ inputs.backend }}
      run: |
        pulumi login --non-interactive
        pulumi org set-default "$ORGANIZATION"
    # For another cloud, these two steps are all that changes.
    - if: inputs.role != ''
      uses: aws-actions/configure-aws-credentials@v6
      with:
        role-to-assume: ${{ inputs.role }}
        aws-region: ${{ inputs.region }}
        role-duration-seconds: ${{ inputs.seconds }}
    - if: inputs.role != ''
      name: Write the kubeconfig
      shell: bash
      env:
        CLUSTER: ${{ inputs.cluster }}
      run: aws eks update-kubeconfig --name "$CLUSTER" --alias "$CLUSTER"
