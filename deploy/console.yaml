# Runs the console as a separate service. docs/guides/deployment.md says how to build its image and its two secrets.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: mldiag-console
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mldiag-console
spec:
  replicas: 1 # TensorBoard instances are processes in this pod
  strategy:
    type: Recreate
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: mldiag-console
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: mldiag-console
      enableServiceLinks: false # otherwise the Service below would set MLDIAG_CONSOLE_* variables
      shareProcessNamespace: true # the pause container then reaps viewers that have ended
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: console
          image: mldiag-console:0.1.0
          command: [mldiag, serve, --host, $(LISTEN_ON), --port, $(LISTEN_PORT)]
          envFrom:
            - secretRef:
                name: mldiag-console
          env:
            - {name: LISTEN_ON, value: 0.0.0.0}
            - {name: LISTEN_PORT, value: "8765"}
            - {name: HOME, value: /home/mldiag}
            - {name: TMPDIR, value: /home/mldiag}
            # Remove this one if the service account itself may use the store.
            - {name: MLDIAG_STORE_CREDENTIALS, value: /var/run/mldiag-store}
          ports:
            - {name: http, containerPort: 8765}
          readinessProbe:
            tcpSocket: {port: http}
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: home, mountPath: /home/mldiag}
            - {name: store, mountPath: /var/run/mldiag-store, readOnly: true}
      volumes:
        - name: home # the index and the viewers' mirrors, which are built again from the store
          emptyDir: {sizeLimit: 20Gi}
        - name: store
          secret: {secretName: mldiag-store, optional: true}
---
apiVersion: v1
kind: Service
metadata:
  name: mldiag-console
spec:
  selector:
    app.kubernetes.io/name: mldiag-console
  ports:
    - {name: http, port: 80, targetPort: http}
