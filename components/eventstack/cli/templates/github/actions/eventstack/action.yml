name: Set up Eventstack
description: Installs the project. With a role, it also installs Pulumi and logs in to the cloud and the cluster by OIDC.

inputs:
  role:
    description: The IAM role to assume. Without one, the job gets no credentials.
    default: ""
  region:
    description: The cluster's region.
    default: ""
  cluster:
    description: The EKS cluster, which is also the name of the kubeconfig context.
    default: ""

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v5
      with:
        python-version: "3.12"
    - name: Install the project
      shell: bash
      run: |
        python -m venv .venv
        .venv/bin/pip install --requirement requirements.txt
        echo "$PWD/.venv/bin" >> "$GITHUB_PATH"
    - if: inputs.role != ''
      uses: pulumi/actions@v6
    # For another cloud, these two steps are all that changes.
    - if: inputs.role != ''
      uses: aws-actions/configure-aws-credentials@v4
      with:
        role-to-assume: ${{ inputs.role }}
        aws-region: ${{ inputs.region }}
    - if: inputs.role != ''
      name: Write the kubeconfig
      shell: bash
      env:
        CLUSTER: ${{ inputs.cluster }}
      run: aws eks update-kubeconfig --name "$CLUSTER" --alias "$CLUSTER"
